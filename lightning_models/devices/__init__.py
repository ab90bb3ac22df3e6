"""The device, the precision, the threads and the random state that torch works with."""
