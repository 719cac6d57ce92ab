package copies

// exchange is a swap's change on disk.
type exchange struct{}

// settled returns a place's record. The caller holds s.changing.
func (s *Store) settled(k key) (*record, error) { return s.record(k), nil }
