package main

// inForeground is always true: a console has no background jobs.
func inForeground(int) bool { return true }

// onReaderGone does nothing: the next write shows that the reader has gone.
func onReaderGone(func()) {}
