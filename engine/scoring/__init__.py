"""One loop that scores any predictors on any problem, and the statistics that go with it."""
