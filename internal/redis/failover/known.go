package failover

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// knownReplicas are the servers that could take over from a primary, attached or away.
// A replica that is away can be promoted without the latest claims, and INFO does not
// list it, so they are kept beside the record of the primary, for new clients.
//
// One that has been away for shrinkAfter is dropped. By default neither Sentinel nor
// a Cluster promotes a replica that is so far behind.
type knownReplicas struct {
	Version   int              `json:"version"`
	Run       string           `json:"run"`
	FullSyncs int64            `json:"full_syncs"` // the primary's count at the latest look
	Named     map[string]int64 `json:"named"`      // by address: since when it is away, or 0
	Unnamed   []int64          `json:"unnamed"`    // the same for those whose address nobody saw
}

const (
	knownVersion = 1
	// maxUnnamed bounds the guess for a primary that has synchronized very often.
	maxUnnamed = 16
)

func (k knownReplicas) count() int { return len(k.Named) + len(k.Unnamed) }

// next returns the replicas as they are known now, in a group that has had this many.
func (k knownReplicas) next(info serverInfo, most int) knownReplicas {
	n := knownReplicas{Version: knownVersion, Run: info.run, FullSyncs: info.fullSyncs, Named: map[string]int64{}}
	unseen := 0
	if k.Run == info.run {
		maps.Copy(n.Named, k.Named)
		n.Unnamed = slices.Clone(k.Unnamed)
	} else { // the group is as large as before, but its primary may be one of the named
		unseen, k.FullSyncs = k.count(), 0
		if k.Run == "" {
			unseen = most
		}
	}
	attached := strings.Fields(info.addrs)
	for _, addr := range attached {
		if _, known := n.Named[addr]; !known {
			unseen, n.Unnamed = unseen-1, n.Unnamed[min(1, len(n.Unnamed)):]
		}
		n.Named[addr] = 0
	}
	// Every new replica begins with a full synchronization, also one that has left again.
	if info.backlog {
		unseen = max(unseen, int(min(info.fullSyncs-k.FullSyncs, maxUnnamed))-len(attached))
	}
	for range min(unseen, maxUnnamed-len(n.Unnamed)) {
		n.Unnamed = append(n.Unnamed, info.now)
	}

	forgotten := func(since int64) bool { return since != 0 && info.now-since > shrinkAfter }
	for addr, since := range n.Named {
		if forgotten(since) {
			delete(n.Named, addr)
		} else if since == 0 && !slices.Contains(attached, addr) {
			n.Named[addr] = info.now
		}
	}
	n.Unnamed = slices.DeleteFunc(n.Unnamed, forgotten)
	return n
}

func knownKey(recordKey string) string { return strings.TrimSuffix(recordKey, "reign") + "replicas" }

// storedReplicas falls back on what the client remembers, and returns the key's text, or "".
func (s *inspection) storedReplicas(last *view) (k knownReplicas, text string) {
	if s.known != nil && json.Unmarshal([]byte(s.known.Val()), &k) == nil && k.Version == knownVersion {
		return k, s.known.Val()
	}
	if last != nil {
		return last.known, ""
	}
	return knownReplicas{}, ""
}

// noteReplicas brings the known replicas up to date. A server that has none gets no key.
func (f *confirmation) noteReplicas(ctx context.Context, s *inspection, seen serverInfo, v, last *view) {
	if f.guard.conn.Replicas == 0 || seen.run == "" {
		return
	}
	stored, text := s.storedReplicas(last)
	v.known = stored.next(seen, v.replicas.most)
	next, _ := json.Marshal(v.known) // it has only numbers and strings
	if v.key != "" && string(next) != text && (text != "" || v.known.count()+v.replicas.most > 0) {
		// If this fails, another client has just written the same, or the next look does.
		_, _ = swap(ctx, f.node, knownKey(v.key), text, string(next))
	}
}
