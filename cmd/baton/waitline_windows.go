package main

// inForeground is always true: a console has no background jobs.
func inForeground(int) bool { return true }
