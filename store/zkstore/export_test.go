package zkstore

// LastSeq lowers the highest sequence number that a claim may have.
func LastSeq(n int64) Option { return func(s *Store) { s.lastSeq = n } }
