package validate

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const maxReceiverURL = 2048

// ReceiverName checks the name of a receiver of alerts. It does not quote the name, which may be a misplaced URL.
func ReceiverName(name string) error {
	if receiverName.check(name) != nil {
		return fmt.Errorf("the receiver's name is not valid; %s, and at most %d characters", receiverName.fix, receiverName.max)
	}
	return nil
}

// AlertReceiver checks a receiver. Its errors quote no part of the URL, which is a secret.
func AlertReceiver(r *tugv1.AlertReceiver) error {
	if err := ReceiverName(r.GetName()); err != nil {
		return err
	}
	u, err := url.Parse(r.Url)
	switch {
	case r.Format == tugv1.AlertFormat_ALERT_FORMAT_UNSPECIFIED || tugv1.AlertFormat_name[int32(r.Format)] == "":
		return errors.New("the receiver's format is not known; use json, slack or ntfy")
	case len(r.Url) > maxReceiverURL:
		return fmt.Errorf("the URL is too long; use at most %d characters", maxReceiverURL)
	case !utf8.ValidString(r.Url) || strings.ContainsFunc(r.Url, unicode.IsSpace):
		return errors.New("the URL must be one line of text with no spaces")
	case err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "":
		return errors.New("the URL is not valid; write https://HOST/PATH, or http://HOST/PATH on a private network")
	case r.Format == tugv1.AlertFormat_ALERT_FORMAT_NTFY && strings.Trim(u.Path, "/") == "":
		return errors.New("the URL names no topic; write it as in https://ntfy.sh/TOPIC")
	}
	return nil
}
