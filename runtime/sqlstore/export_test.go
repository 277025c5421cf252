package sqlstore

// Sweep is a sweep at which every open transaction is overdue.
func (s *Store) Sweep() error {
	s.open.endOlder(0)
	return s.sweep()
}
