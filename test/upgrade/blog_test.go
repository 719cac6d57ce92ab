package upgrade

import "os"

// blogFile makes a release that knows neither what git tracks nor where its password came from.
const blogFile = `
services:
  blog:
    image: app:1
    environment: {PASSWORD: "${PASSWORD}"}
    volumes: ["./content:/content"]
    x-tug: {placement: {nodes: [host2]}}
`

func startBlog(f *fleet) {
	f.t.Helper()
	f.Write("blog", ".env", "PASSWORD=revoked\n")
	f.Write("blog", "content/theme", "shipped")
	f.Write("blog", "content/posts.db", "only on this laptop")
	f.Deploy("blog", blogFile)
}

// checkBlog needs an upgraded cluster, which must guard the old release even against the old tugctl.
func checkBlog(f *fleet) {
	f.t.Helper()
	must(f.t, os.Remove(f.Write("blog", "content/posts.db", "")))
	must(f.t, f.TryWith("fresh", "secret", "set", "-p", "blog", "PASSWORD").Err())
	f.Deploy("blog", blogFile)
	f.Says(f.Run("exec", "-p", "blog", "blog", "/app", "cat", "/content/posts.db").Stdout, "only on this laptop")
	f.Fails(f.Try("rollback", "-p", "blog", "1"), "PASSWORD")
}
