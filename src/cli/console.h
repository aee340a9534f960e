// Cloche's own lines, as opposed to the code's output.
#pragma once

#include <boost/json/value.hpp>

#include "base/error.h"
#include "base/progress.h"

namespace cloche::cli {

inline constexpr int kExitUsage = 2;
inline constexpr int kExitSandbox = 125;
inline constexpr int kExitInterrupted = 130;
inline constexpr int kExitBrokenPipe = 141;

// Thrown when whoever reads our output has gone.
struct BrokenPipe : std::exception {};

int exit_code_for(const Error& error);

struct Console {
  bool quiet = false;
  bool json = false;

  // These two write a line to stderr.
  static void complain(std::string_view line);
  [[nodiscard]] Progress progress() const;

  // These two write a line to stdout.
  static void print(std::string_view line);
  static void print_json(const boost::json::value& value);

  // Reports the error that ends the command, and returns the exit code.
  [[nodiscard]] int abort(const Error& error) const;
};

}  // namespace cloche::cli
