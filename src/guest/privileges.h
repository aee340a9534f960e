// Giving up what the agent, and then the code, has no use for.
#pragma once

namespace cloche::guest {

// For a container's agent, once it has set up: two capabilities over the sandbox's own files stay,
// and the host's list of system calls applies from here on.
void confine_container();

// For a child of the agent.
void become_user();

// Raises the agent's limit, for a session or a network.
void allow_many_descriptors();

}  // namespace cloche::guest
