package engine

import "context"

// DataRoot asks Docker for the folder of its images, containers and volumes.
func (e *Engine) DataRoot(ctx context.Context) (string, error) {
	info, err := e.docker().Info(ctx)
	return info.DockerRootDir, explain(err)
}
