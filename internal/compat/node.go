package compat

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// ReplaceIngress is the way to leave the first release's ingress, which no upgrade replaces unasked.
const ReplaceIngress = "replace it there with `kill $(cat ingress/pid)` in the agent's data folder, " +
	"which closes its open connections once"

// Outdated reports whether a node's agent or ingress is below this build's level.
func Outdated(node *tugv1.Node) bool {
	return node.Level < Level || node.Ingress && node.IngressLevel < Level
}

// CheckAgent returns an error if the messages have a rule that a node's agent must enforce, and would ignore.
func CheckAgent(node *tugv1.Node, messages ...proto.Message) error {
	for _, m := range messages {
		for rule := range UnknownRules(m, node.Level) {
			if rule.Enforcer == tugv1.Enforcer_ENFORCER_AGENT {
				return outdatedAgent(node, rule)
			}
		}
	}
	return nil
}

// CheckIngress is CheckAgent for the rules of a node's ingress, which reach it through the agent.
func CheckIngress(node *tugv1.Node, m proto.Message) error {
	for rule := range UnknownRules(m, min(node.Level, node.IngressLevel)) {
		switch {
		case rule.Enforcer != tugv1.Enforcer_ENFORCER_INGRESS:
		case rule.Level > node.Level:
			return outdatedAgent(node, rule)
		default:
			return fmt.Errorf("the ingress of %s is older than its agent, and cannot %s; %s", node.Name, rule.Rule, ReplaceIngress)
		}
	}
	return nil
}

func outdatedAgent(node *tugv1.Node, rule *tugv1.Added) error {
	return fmt.Errorf("the agent of %s is tugd %s, which cannot %s; upgrade it first", node.Name, node.Version, rule.Rule)
}
