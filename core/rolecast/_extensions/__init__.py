"""What a search does beside its loop: tools, health rules, prompt caches, proposals and priors."""
