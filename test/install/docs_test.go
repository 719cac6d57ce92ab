package install

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

var (
	shellBlock   = regexp.MustCompile("(?s)```sh\n(.*?)\n```")
	printedToken = regexp.MustCompile(`(?m)^tug-(node|controller)-\S+$`)
	// onTestHosts puts the hosts' names and addresses in the place of the page's.
	onTestHosts = strings.NewReplacer("10.0.0.", "10.77.0.", "app1", "host1", "app2", "host2", "app3", "host3")
)

// follow runs each block of a page of the docs on the machines that its first line names, with the last token printed.
// The trial opens no port that these blocks do not.
func follow(t *testing.T, c cluster, file string) {
	page, err := os.ReadFile("../../docs/" + file)
	if err != nil {
		t.Fatal(err)
	}
	machines := map[string]*machine{"app1": c.app1, "app2": c.app2, "app3": c.app3, "laptop": c.laptop}
	var token string
	for _, block := range shellBlock.FindAllStringSubmatch(string(page), -1) {
		places, script, _ := strings.Cut(block[1], "\n")
		for name := range strings.SplitSeq(strings.TrimPrefix(places, "# on "), ", ") {
			m := machines[name]
			if m == nil {
				t.Fatalf("%q names no machine", places)
			}
			if m == c.laptop {
				c.app3.run("cp /var/lib/tug/controller/admin.yaml ~")
				m.prepare(`cp "$1/admin.yaml" .`, c.app3.Home())
			}
			out := m.run(strings.ReplaceAll(onTestHosts.Replace(script), "TOKEN", token))
			if printed := printedToken.FindString(out); printed != "" {
				token = printed
			}
			if strings.Contains(script, "Host: shop.example.com") {
				// The page's own curl runs on a server, so the firewall may never see it.
				c.laptop.run(visitShop(c.app1))
			}
		}
	}
}
