package pgstore

import "time"

func (s *Store) SetLinger(d time.Duration) {
	s.sender.mu.Lock()
	defer s.sender.mu.Unlock()
	s.sender.linger = d
}
