package nodeagent

import (
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/dataops"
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
func (a *agent) dataParts(controller *controllerClient) dataops.Parts {
	var parts dataops.Parts
	parts.Mover = &move.Filler{Spares: a.copies, Credentials: a.dataPort.Credentials(), Patience: move.DefaultPatience, Log: a.log}
	parts.Sender = &move.Sender{Originals: a.copies, Port: a.dataPort, Seals: a.data}
	return parts
}
