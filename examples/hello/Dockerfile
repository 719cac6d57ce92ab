# Compile the program first: CGO_ENABLED=0 go build -o hello .
FROM scratch
COPY hello /
ENTRYPOINT ["/hello"]
