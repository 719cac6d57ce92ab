// Package bench compares Tug with other orchestrators on the same test hosts,
// in the same run. Each benchmark makes its own rounds, so run it with
// -benchtime 1x, as the Makefile's bench target does.
package bench
