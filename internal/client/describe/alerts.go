package describe

import (
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

// Alert says what is wrong, and since when.
func Alert(a *tugv1.Alert) string {
	if when := Ago(a.GetSince()); when != "" {
		return a.GetSummary() + " (first seen " + when + ")"
	}
	return a.GetSummary()
}

// AlertDetails returns what an alert affects, and what to do, a line each.
func AlertDetails(a *tugv1.Alert) (lines []string) {
	if len(a.GetProjects()) > 0 {
		lines = append(lines, "Projects: "+english.List(a.GetProjects(), LongList))
	}
	var effects []string
	for _, effect := range a.GetEffects() {
		effects = append(effects, effect.GetSummary())
	}
	if len(effects) > 0 {
		lines = append(lines, "Because of it: "+english.List(effects, LongList))
	}
	if a.GetAdvice() != "" {
		lines = append(lines, a.GetAdvice())
	}
	return lines
}

// Delivery says how a receiver's requests have gone.
func Delivery(r *tugv1.AlertReceiverStatus) string {
	d := r.GetDelivery()
	parts := []string{"nothing sent yet"}
	switch {
	case d.GetRefused():
		parts[0] = "refused: " + d.GetProblem()
	case d.GetProblem() != "":
		parts[0] = "failing: " + d.GetProblem()
	case d.GetAcceptedAt() != nil:
		parts[0] = "accepted " + Ago(d.GetAcceptedAt())
	}
	if n := r.GetWaiting(); n > 0 {
		parts = append(parts, english.Plural(n, "message")+" waiting")
	}
	if n := d.GetLost(); n > 0 {
		parts = append(parts, english.Plural(n, "message")+" lost")
	}
	return strings.Join(parts, "; ")
}
