package model

import (
	"cmp"
	"fmt"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// HookName returns the name of the service that stands for an entry of another's pre_start. It counts from zero, as Compose does.
func HookName(service string, index int) string {
	return fmt.Sprintf("%s-pre_start-%d", service, index)
}

// IsHook reports whether a service is an entry of another's pre_start.
func IsHook(s *tugv1.Service) bool { return s.GetPreStart() != nil }

// IsReplicaHook reports whether a service is a hook that runs for each replica, wherever and whenever that is placed.
func IsReplicaHook(s *tugv1.Service) bool { return s.GetPreStart().GetPerReplica() }

// OnlyInDeploys reports whether a service is a job that no move, rollback or restore may repeat.
func OnlyInDeploys(s *tugv1.Service) bool { return IsJob(s) && !IsReplicaHook(s) }

// SlotOwner returns the service whose slots, nodes and anonymous volumes s has: for a hook its service, and otherwise s itself.
func SlotOwner(s *tugv1.Service) string { return cmp.Or(s.GetPreStart().GetService(), s.GetName()) }
