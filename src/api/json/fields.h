// The table of the fields that requests can have. Reading a request, writing one, and the request
// schemas of the OpenAPI document all come from it.
#pragma once

#include "api/json/reader.h"
#include "api/json/schema.h"
#include "api/specs.h"

namespace cloche {

enum RequestKind : uint8_t {
  kRun = 1,
  kSession = 2,
  kCell = 4,
  kCommand = 8,
  kInstall = 16,
  kSetNetwork = 32,
  kJudge = 64
};

// Has a place for each field of any kind of request.
struct AnyRequest : RunSpec, SessionOptions, CellOptions, CommandOptions, JudgeOptions {};

// A field that `object` leaves out, or sets to null, keeps its value. Throws InvalidRequest for a
// wrong name or type; the values are for validation.h to check.
void read_request(const boost::json::object& object, RequestKind kind, AnyRequest& request);
// It reads the uploads from disk, and leaves stdin out.
boost::json::object to_json(const RunSpec& run);
Schema request_schema(RequestKind kind);

}  // namespace cloche
