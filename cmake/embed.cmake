# Writes OUTPUT, a source file that defines embedded_assets(). ASSETS alternates names and paths.

set(index 0)
while(ASSETS)
  list(POP_FRONT ASSETS name path)
  file(SIZE "${path}" size)
  file(SHA256 "${path}" digest)
  string(APPEND digests "${name} ${digest}\n")
  string(APPEND data
         "asm(R\"(.pushsection .rodata\nasset_${index}: .incbin \"${path}\"\n.popsection)\");\n"
         "extern \"C\" __attribute__((visibility(\"hidden\"))) const char asset_${index}[];\n")
  string(APPEND table "      {\"${name}\", {asset_${index}, ${size}}},\n")
  math(EXPR index "${index} + 1")
endwhile()
string(SHA256 digest "${digests}")

file(WRITE "${OUTPUT}" "#include \"base/assets.h\"

${data}
cloche::Assets cloche::embedded_assets() {
  static const Asset files[] = {
${table}  };
  return {files, \"${digest}\"};
}
")
