"""Every call that only Linux or POSIX has, each with a fallback. docs/limits.md says where those are weaker."""
