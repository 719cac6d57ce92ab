// Package chaos puts a cluster of real test hosts through seeded random faults,
// and after each one checks the promises that Tug makes. Its long tests run only
// with -chaos, as `make chaos` and `make saturation` pass it.
package chaos
