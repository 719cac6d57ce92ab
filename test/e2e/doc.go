// Package e2e tests the real tugd and tugctl against real Docker daemons and a real etcd.
package e2e
