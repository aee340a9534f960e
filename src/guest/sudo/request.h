// What `sudo` and the agent say to each other.
//
// No program can gain privileges in a sandbox, so `sudo` asks the agent to start a process as root.
// On the agent's socket it sends one byte, by which the agent learns who it is; then a byte with
// its three standard descriptors; then a Request, with its size first; and then a byte for each
// signal that it gets. The answer is one byte, the command's exit code.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cloche::guest::sudo {

inline constexpr const char* kProgram = "/run/cloche/sudo";
inline constexpr const char* kSocket = "/run/cloche/sudo.socket";

enum class Shell : uint8_t { None, Plain, Login, Count };

struct Request {
  std::string user = "root";
  Shell shell = Shell::None;
  std::vector<std::string> argv, env;
  std::string cwd;
  uint32_t umask = 0;
};

// The program `sudo`. Returns its exit code.
int run_client(const std::vector<std::string>& arguments);
// For a child of the agent that runs as root, and has the connection as its stdin.
int serve_request();

}  // namespace cloche::guest::sudo
