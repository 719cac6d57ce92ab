services:
  included:
    image: app:1
    environment: ["LISTED=${OVERRIDDEN}"]
    labels: [com.example.listed=1]
