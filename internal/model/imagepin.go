package model

// PinKey names an image reference together with the digest that it is pinned to, as reports and stored state do.
func PinKey(reference, digest string) string { return reference + "@" + digest }
