package leader

import (
	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Run begins or joins the backups of some of a project's data. When it returns, that is in etcd.
func (bs *Backups) Run(author string, request *tugv1.RunBackupRequest) (*backups.Ticket, error) {
	return bs.begin(author, request.Project, "a backup", func(draft *state.Draft, in backups.Input) (*backups.Ticket, error) {
		return backups.Run(draft, in, request.Names)
	})
}

// Verify is Run for verifications.
func (bs *Backups) Verify(author string, request *tugv1.VerifyBackupRequest) (*backups.Ticket, error) {
	verify := func(draft *state.Draft, in backups.Input) (*backups.Ticket, error) {
		in.Catalog = bs.catalog.usable(request.Project)
		return backups.Verify(draft, in, request.Names, request.From)
	}
	return bs.begin(author, request.Project, "a verification of the backup", verify)
}

func (bs *Backups) begin(
	author, name, what string, decide func(*state.Draft, backups.Input) (*backups.Ticket, error),
) (*backups.Ticket, error) {
	return withProject(bs.term, bs.projects, name, func(p *project) (*backups.Ticket, error) {
		if err := bs.holds.CheckNotPaused(&p.Project); err != nil {
			return nil, err
		}
		if bs.holds.Held(name) {
			return nil, errdefs.Refused.Errorf("%s is held after a restore until its deploy has begun to run; wait for that", name)
		}
		draft := bs.drafts.of(p)
		ticket, err := decide(draft, bs.catalog.input(name))
		if err != nil || len(ticket.Names) == 0 {
			return ticket, err
		}
		return ticket, bs.stepper.apply(p, draft, events.OfBackupRequest(author, name, what, ticket.Names))
	})
}

// Follow returns the state of a ticket's runs, and a channel that is closed when that may have changed.
func (bs *Backups) Follow(name string, ticket *backups.Ticket) (news *tugv1.BackupNews, changed <-chan struct{}, err error) {
	err = onProject(bs.term, bs.projects, name, func(p *project) error {
		news, changed = ticket.News(bs.drafts.of(p), bs.catalog.records[name]), p.changed.Next()
		return nil
	})
	return news, changed, err
}

// Standings says how the backups of a project's data stand. It is empty until there is a destination.
func (bs *Backups) Standings(name string) ([]backups.Standing, error) {
	return locked(bs.term, func() ([]backups.Standing, error) {
		switch p := bs.projects.get(name); {
		case !bs.catalog.hasDestination():
		case name == "":
			return []backups.Standing{backups.StandingOf("", "", bs.catalog.records[""])}, nil
		case p != nil:
			return backups.Standings(&p.Project, bs.catalog.records[name]), nil
		}
		return nil, nil
	})
}
