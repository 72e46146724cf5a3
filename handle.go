package baton

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strings"
	"time"
)

// A handle is "baton1_" and then, in URL-safe base64, this as JSON followed by
// its CRC-32. The digit is the format's version.
type handleData struct {
	Name    string `json:"n"`
	ID      string `json:"i"`
	Token   int64  `json:"t"`
	Shared  bool   `json:"s,omitempty"`
	Limit   int    `json:"l,omitempty"`
	Owner   string `json:"o"`
	Granted int64  `json:"g"` // Unix milliseconds, on the clock of the first holder

	TTL     time.Duration `json:"d"`
	MinHold time.Duration `json:"m,omitempty"`
	MaxHold time.Duration `json:"x,omitempty"`
}

const (
	handlePrefix  = "baton"
	handleVersion = "1"
	maxHandle     = 8 << 10 // above the longest name and owner, all escaped
)

func (h handleData) encode() string {
	data, _ := json.Marshal(h) // strings and numbers always encode
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	return handlePrefix + handleVersion + "_" + base64.RawURLEncoding.EncodeToString(data)
}

// decodeHandle never quotes the text: whoever reads a handle has the hold.
func decodeHandle(text string) (h handleData, err error) {
	bad := func(why string) (handleData, error) {
		return handleData{}, fmt.Errorf("baton: %w handle: %s", ErrInvalid, why)
	}
	text = strings.TrimSpace(text)
	rest, ours := strings.CutPrefix(text, handlePrefix)
	version, body, whole := strings.Cut(rest, "_")
	switch {
	case text == "":
		return bad("it is empty")
	case !ours || !whole || version == "" || strings.Trim(version, "0123456789") != "" || len(text) > maxHandle:
		return bad(`it is not a whole handle, which begins with "` + handlePrefix + handleVersion + `_"`)
	case version != handleVersion:
		return bad("it is from a later version of baton; upgrade this one")
	}
	data, err := base64.RawURLEncoding.Strict().DecodeString(body)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) ||
		json.Unmarshal(data[:end], &h) != nil || !h.plausible() {
		return bad("it is damaged or cut off")
	}
	return h, nil
}

// plausible checks what no option does.
func (h handleData) plausible() bool {
	id, err := hex.DecodeString(h.ID)
	return err == nil && len(id) == idBytes && h.Token > 0 && h.Limit >= 0
}
