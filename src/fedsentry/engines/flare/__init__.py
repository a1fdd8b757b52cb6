"""Bytes between machines, on NVFlare's communication layer (F3) with mutual TLS.

NVFlare's job runner is not used. It deploys code, offers a shell and streams logs, all of which a hospital
would have to switch off, and a restarted site cannot rejoin one of its jobs.
"""
