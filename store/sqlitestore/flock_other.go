//go:build !(linux || darwin || freebsd || netbsd || openbsd)

package sqlitestore

import (
	"errors"
	"os"
)

func openLockFile(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func tryLockFile(*os.File) bool { return true }
func lockFile(*os.File)         {}
func unlockFile(*os.File)       {}
