package compose

import (
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

func TestAHookInheritsFromItsService(t *testing.T) {
	project := mustLoad(t, Options{Dir: folder(t, files{"Dockerfile": "FROM a", "seed/a.sql": "", "hook.env": "FILE=1", "compose.yaml": `
services:
  db: {image: db}
  web:
    build: .
    command: serve
    user: app
    environment: [KEPT=1, CHANGED=1]
    ports: ["8080:80"]
    container_name: shop
    depends_on: [db]
    networks: {default: {aliases: [www]}}
    volumes: [data:/data, /cache]
    pre_start:
      - {command: migrate, environment: {CHANGED: 2}, env_file: hook.env}
      - {image: tools, user: root, per_replica: true, volumes: ["./seed:/seed:ro", "data:/data:ro"]}
volumes: {data: {}}`})}).Project
	web, first, second := model.Service(project, "web"), model.Service(project, "web-pre_start-0"), model.Service(project, "web-pre_start-1")
	needs := func(s *tugv1.Service) (names []string) {
		for _, d := range s.DependsOn {
			names = append(names, d.Service)
		}
		return names
	}
	equal(t, needs(first), []string{"db"})
	equal(t, needs(second), []string{"db", first.Name})
	equal(t, needs(web), []string{"db", first.Name, second.Name})

	equal(t, []string{first.Container.Image, first.Container.User}, []string{web.Container.Image, "app"})
	equal(t, first.Container.Command.Values, []string{"migrate"})
	equal(t, first.Container.Environment, map[string]string{"KEPT": "1", "CHANGED": "2", "FILE": "1"})
	equal(t, first.Container.Mounts, web.Container.Mounts)
	equal(t, len(first.Ports)+len(first.Container.ContainerName)+len(first.Container.Networks[0].Aliases), 0)
	equal(t, web.Container.Networks[0].Aliases, []string{"www"})

	equal(t, []string{second.Container.Image, second.Container.User}, []string{"tools", "root"})
	equal(t, second.PreStart, &tugv1.PreStart{Service: "web", PerReplica: true})
	mounts := second.Container.Mounts
	equal(t, []bool{len(mounts) == 3, mounts[1].ReadOnly, mounts[2].Type == tugv1.MountType_MOUNT_TYPE_SHIPPED}, []bool{true, true, true})
}

func TestMistakesInAHook(t *testing.T) {
	for keys, want := range map[string]string{
		"pre_start: {command: a}":                      "web: pre_start: must be a list",
		"pre_start: [migrate]":                         "web: pre_start: each hook must be a mapping",
		"pre_start: [{comand: a}]":                     `web-pre_start-0: comand: unknown key; did you mean "command"?`,
		"pre_start: [{ports: ['80']}]":                 "web-pre_start-0: ports: unknown key",
		"pre_start: [{user: [a]}]":                     "web-pre_start-0: user: ",
		"pre_start: [{use_api_socket: true}]":          "web-pre_start-0: use_api_socket: not supported",
		"pre_start: [{networks: [other]}]":             `the network "other" is not declared`,
		"pre_start: [{volumes: [/own]}]":               "only the hook would have the anonymous volume",
		"pre_start: [{network_mode: 'service:db'}]":    "which a hook may only if its service does",
		"pre_start: [{}]}, web-pre_start-0: {image: b": "web-pre_start-0",
	} {
		_, err := Load(t.Context(), piped("name: app\nservices: {db: {image: db}, web: {image: a, "+keys+"}}"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
