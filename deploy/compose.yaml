# Each machine starts its own service:  docker compose up -d coordinator   or   docker compose up -d site
name: fedsentry

x-fedsentry: &fedsentry
  image: fedsentry
  build: ..
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  coordinator:
    <<: *fedsentry
    profiles: [coordinator]
    command: [coordinator, start, federation, --listen, "0.0.0.0:8002"]
    # Set FEDSENTRY_LISTEN=0.0.0.0 to let other machines in.
    ports: ["${FEDSENTRY_LISTEN:-127.0.0.1}:8002:8002"]
    volumes: ["coordinator:/var/lib/fedsentry"]

  site:
    <<: *fedsentry
    profiles: [site]
    command: [site, start, site, /data]
    volumes:
      - "site:/var/lib/fedsentry"
      - "${FEDSENTRY_TRAFFIC:-./traffic}:/data:ro"

volumes:
  coordinator:
  site:
