package belay

deny contains "production takes a numbered version, not `latest`" if {
	input.environment.production
	input.artifacts.primary.tag == "latest"
}
