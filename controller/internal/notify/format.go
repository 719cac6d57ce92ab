package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"time"
	"unicode"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

const (
	testKind = "test"

	// maxTitle and maxText are in bytes. Slack takes 3,000 characters in a block, and ntfy turns a body of over
	// 4,096 bytes into an attachment.
	maxTitle = 250
	maxText  = 2500
)

func statusOf(m *tugv1.AlertMessage) string {
	switch {
	case m.Alert.Kind == testKind:
		return "test"
	case m.Outcome != "":
		return "resolved"
	}
	return "firing"
}

// idOf is the same each time that a message is sent.
func idOf(m *tugv1.AlertMessage) string { return m.Alert.Id + "-" + statusOf(m) }

func titleOf(m *tugv1.AlertMessage) string {
	title := map[string]string{
		"test": "Test: " + m.Alert.Summary, "firing": "Alert: " + m.Alert.Summary, "resolved": "Over: " + m.Outcome,
	}[statusOf(m)]
	return cut(oneLine(title), maxTitle)
}

// textOf returns what follows the title, for people.
func textOf(m *tugv1.AlertMessage) string {
	var lines []string
	a, effects := m.Alert, "Because of it:"
	if m.Outcome != "" {
		lasted := m.Time.AsTime().Sub(a.Since.AsTime()).Round(time.Second)
		lines, effects = append(lines, fmt.Sprintf("The alert, %s ago: %s.", lasted, a.Summary)), "Still wrong:"
	} else {
		if a.Replicas > 0 {
			lines = append(lines, "It ran "+english.Plural(a.Replicas, "replica")+".")
		}
		if len(a.Projects) > 0 {
			names := append(make([]string, 0, len(a.Projects)+int(m.MoreProjects)), a.Projects...)
			lines = append(lines, "Projects: "+english.List(names[:cap(names)], len(a.Projects))+".")
		}
		if a.Advice != "" {
			lines = append(lines, a.Advice)
		}
	}
	if len(a.Effects) > 0 {
		lines = append(lines, effects)
	}
	for _, effect := range a.Effects {
		lines = append(lines, "- "+effect.Summary)
	}
	if m.MoreEffects > 0 {
		lines = append(lines, fmt.Sprintf("- and %d more", m.MoreEffects))
	}
	for i, line := range lines {
		lines[i] = oneLine(line)
	}
	return strings.TrimSpace(cut(strings.Join(lines, "\n"), maxText) + "\nID: " + idOf(m))
}

// oneLine keeps a name, such as a path's, from starting a line or a header of its own.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

func cut(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most-len("...")], "") + "..."
}

// newRequest ignores m for a heartbeat.
func newRequest(ctx context.Context, r *tugv1.AlertReceiver, m *tugv1.AlertMessage) (*http.Request, error) {
	if isHeartbeat(r) {
		return http.NewRequestWithContext(ctx, http.MethodGet, r.Url, http.NoBody)
	}
	header := http.Header{"Content-Type": {"application/json"}, "Tug-Message-Id": {idOf(m)}}
	var body []byte
	switch r.Format {
	case tugv1.AlertFormat_ALERT_FORMAT_SLACK:
		body, _ = json.Marshal(slackMessageOf(m)) // It has only strings and flags.
	case tugv1.AlertFormat_ALERT_FORMAT_NTFY:
		body = []byte(textOf(m))
		setNtfyHeader(header, m)
	default:
		body, _ = json.Marshal(jsonMessageOf(m)) // A timestamp's year is always in range.
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.Url, bytes.NewReader(body))
	if err == nil {
		request.Header = header
	}
	return request, err
}

// jsonMessage is the format that docs/reference/alerts.md describes.
type jsonMessage struct {
	ID     string    `json:"id"`
	Status string    `json:"status"`
	Time   time.Time `json:"time"`
	Title  string    `json:"title"`
	Text   string    `json:"text"`
	Alert  jsonAlert `json:"alert"`
}

type jsonAlert struct {
	ID       string      `json:"id"`
	Kind     string      `json:"kind"`
	Project  string      `json:"project,omitempty"`
	Name     string      `json:"name,omitempty"`
	Node     string      `json:"node,omitempty"`
	Summary  string      `json:"summary"`
	Since    time.Time   `json:"since,omitzero"`
	Projects []string    `json:"projects,omitempty"`
	Replicas uint32      `json:"replicas,omitempty"`
	Effects  []jsonAlert `json:"effects,omitempty"`
}

func jsonMessageOf(m *tugv1.AlertMessage) jsonMessage {
	return jsonMessage{idOf(m), statusOf(m), m.Time.AsTime(), titleOf(m), textOf(m), jsonAlertOf(m.Alert)}
}

func jsonAlertOf(a *tugv1.Alert) jsonAlert {
	j := jsonAlert{
		ID: a.Id, Kind: a.Kind, Project: a.Project, Name: a.Name, Node: a.Node, Summary: a.Summary,
		Projects: a.Projects, Replicas: a.Replicas,
	}
	if a.Since != nil {
		j.Since = a.Since.AsTime()
	}
	for _, effect := range a.Effects {
		j.Effects = append(j.Effects, jsonAlertOf(effect))
	}
	return j
}

// slackMessage shows its block, which is plain text. Text is only for notifications, where Slack reads "<...>" as a
// mention or a link even with its markup off.
type slackMessage struct {
	Text   string       `json:"text"`
	Markup bool         `json:"mrkdwn"`
	Blocks []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

func slackMessageOf(m *tugv1.AlertMessage) slackMessage {
	escaped := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(titleOf(m))
	text := slackText{Type: "plain_text", Text: titleOf(m) + "\n" + textOf(m)}
	return slackMessage{Text: escaped, Blocks: []slackBlock{{Type: "section", Text: text}}}
}

func setNtfyHeader(header http.Header, m *tugv1.AlertMessage) {
	header.Set("Content-Type", "text/plain; charset=utf-8")
	// ntfy decodes RFC 2047's words in a header, so a name must not be able to begin one.
	header.Set("X-Title", mime.BEncoding.Encode("utf-8", strings.ReplaceAll(titleOf(m), "=?", "= ?")))
	if statusOf(m) == "firing" {
		header.Set("X-Priority", "high")
		header.Set("X-Tags", "warning")
	} else {
		header.Set("X-Tags", "white_check_mark")
	}
}
