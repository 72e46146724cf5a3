package serve

import (
	"os"

	"golang.org/x/sys/windows"
)

const errNobodyListens = windows.WSAECONNREFUSED

// hideNewFiles does nothing: a socket has the access list of its folder.
func hideNewFiles() (restore func()) { return func() {} }

// Streams returns standard input and output.
func Streams() (in, out *os.File) { return os.Stdin, os.Stdout }
