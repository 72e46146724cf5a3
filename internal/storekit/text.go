package storekit

import (
	"strconv"
	"strings"
)

// MaxName is the most bytes that a lock's name has.
const MaxName = 512

// Printable quotes a label if a terminal could take part of it for a command.
func Printable(label string) string {
	if strings.ContainsFunc(label, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(label)
	}
	return label
}
