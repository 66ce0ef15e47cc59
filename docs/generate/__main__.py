from docs.generate import FILES, current_text

for file in FILES:
    file.write_text(current_text(file), encoding="utf-8")
