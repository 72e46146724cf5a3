package redlock

// MaxBacklog is maxBacklog.
const MaxBacklog = maxBacklog

// Backlog is how many requests a server has yet to answer.
func (s *Store) Backlog(server int) int { return int(s.servers[server].backlog.Load()) }

// Drain waits for all requests in the background. The store makes no more.
func (s *Store) Drain() {
	for _, srv := range s.servers {
		srv.workers.Stop()
	}
}

// Tracked is how many claims the store remembers.
func (s *Store) Tracked() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.claims)
}

// GaveUpOn reports whether a call has waited for a server in vain.
func (s *Store) GaveUpOn(server int) bool { return s.servers[server].silent.Load() }
