#pragma once

#include <cstdint>

namespace cloche::jail {

// How a sandbox fares when CPUs are short. Each begins with the highest.
enum class Priority : uint8_t {
  Background,   // It has what the others leave.
  Interactive,  // It gets enough to answer a caller, and too little to slow admitted work.
  Admitted,
};

}  // namespace cloche::jail
