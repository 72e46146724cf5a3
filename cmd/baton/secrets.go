package main

import (
	"os"
	"regexp"
	"strconv"
	"strings"
)

// secretPatterns find a password in an argument, however the address is spelt and
// whatever the password contains. Their groups are what precedes it, the
// password, and what follows it.
var secretPatterns = []string{
	`(?is)((?:password|passwd|pwd|secret)\s*=)(.+)()`,
	`(?s)(://)(.+)(@)`,
	`(?s)(:)(.+)(@)`,
}

// hideSecrets is for a message that may quote the command line, where a store's
// address can stand in any wrong place.
func hideSecrets(message string) string {
	for _, pattern := range secretPatterns {
		secret := regexp.MustCompile(pattern)
		for _, arg := range os.Args[1:] {
			if found := secret.FindStringSubmatch(arg); found != nil {
				quoted, hidden := strconv.Quote(found[0]), found[1]+"..."+found[3]
				message = strings.NewReplacer(found[0], hidden, quoted[1:len(quoted)-1], hidden).Replace(message)
			}
		}
	}
	return message
}

// hideURLs also covers a part of a URL, as the parser of flags may quote one.
func hideURLs(s string) string {
	return regexp.MustCompile(`://(\\.|[^\s"])*`).ReplaceAllLiteralString(hideSecrets(s), "://...")
}
