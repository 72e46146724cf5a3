package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// label shows a name or an owner. It is quoted if it could steer a terminal or
// pass for another, as with a space at its end.
func label(s string) string {
	if quoted := strconv.Quote(s); s == "" || strings.Contains(s, " ") || quoted[1:len(quoted)-1] != s {
		return quoted
	}
	return s
}

// oneLine makes a message safe for a terminal. It may quote a server or a user.
func oneLine(s string) string {
	var b strings.Builder
	for _, r := range strings.NewReplacer("\n\t", "; ", "\n", "; ").Replace(s) {
		if strconv.IsPrint(r) && r != utf8.RuneError {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

// span shows a time in whole seconds. The store's clock may be ahead of ours.
func span(d time.Duration) string { return max(d, 0).Round(time.Second).String() }

func printJSON[T any](w io.Writer, value T) error { return writeJSON(w, value, "  ") }

func printJSONLine[T any](w io.Writer, value T) error { return writeJSON(w, value, "") }

// writeJSON makes one write, so that the lines of several processes do not mix.
// It also escapes what JSON allows but a terminal obeys, such as U+009B.
func writeJSON[T any](w io.Writer, value T, indent string) error {
	var raw, safe strings.Builder
	enc := json.NewEncoder(&raw)
	enc.SetIndent("", indent)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(value); err != nil {
		return err
	}
	for _, r := range raw.String() {
		if r == '\n' || strconv.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}
