package redisconn

import (
	"cmp"
	"strings"
)

// Slots is the number of hash slots in a Cluster.
const Slots = 16384

// Slot returns the Cluster hash slot of a key.
func Slot(key string) int {
	key = cmp.Or(HashTag(key), key)
	var crc uint16 // CRC-16/XMODEM
	for i := range len(key) {
		crc ^= uint16(key[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc) % Slots
}

// HashTag returns "" for a key that is hashed whole.
func HashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed {
		return tag
	}
	return ""
}

// Literal returns the pattern, for SCAN and its kin, that matches just text.
func Literal(text string) string {
	var pattern strings.Builder
	for i := range len(text) {
		if strings.IndexByte(`\*?[]`, text[i]) >= 0 {
			pattern.WriteByte('\\')
		}
		pattern.WriteByte(text[i])
	}
	return pattern.String()
}
