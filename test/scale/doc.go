// Package scale measures real controllers, each a process with its embedded
// etcd, under many simulated agents. Those join and hold sessions over gRPC and
// mutual TLS as real ones do, but have no Docker: what a plan asks is done at once.
//
// Each benchmark makes its own rounds, so run it with -benchtime 1x. With
// -profiles FOLDER, each controller leaves a CPU and a heap profile there, and
// -nodes tries another size than 1,000.
package scale
