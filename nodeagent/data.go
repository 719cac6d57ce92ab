package nodeagent

import (
	"github.com/tugctl/tug/nodeagent/internal/backup"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/dataops"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/nodeagent/internal/files"
	"github.com/tugctl/tug/nodeagent/internal/move"
)

// openData reads what the node knows of its copies of data, and concludes any swap that was cut short.
func (a *agent) openData(shipped *files.Store) (err error) {
	a.copies, err = copies.Open(copies.Config{
		Dir: a.dir.CopiesFolder(), Volumes: a.engine.Volumes, Containers: a.engine.Containers, Files: shipped, Log: a.log,
	})
	if err == nil {
		a.data = dataops.New(a.copies, a.dir, a.log)
	}
	return err
}

// dataParts returns what moves, restores and backs up data.
func (a *agent) dataParts(node string) dataops.Parts {
	backups := &backup.Runner{
		Node: node, Copies: a.copies, Pauser: a.pauser, Repositories: a.repositories, Log: a.log,
		Dumps: &dump.Runner{Engine: a.engine, OneOffs: a.projects.OneOffs},
	}
	return dataops.Parts{
		Mover:    &move.Filler{Spares: a.copies, Credentials: a.dataPort.Credentials(), Patience: move.DefaultPatience, Log: a.log},
		Sender:   &move.Sender{Originals: a.copies, Port: a.dataPort, Seals: a.data},
		Restorer: backups,
		Backups:  backups,
	}
}
