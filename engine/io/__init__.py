"""Reading users' files as they were really saved, and writing ours without ever damaging one."""
