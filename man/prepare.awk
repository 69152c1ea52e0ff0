# Rewrite a page of docs/ as the Markdown that suits a man page, for lowdown. POSIX awk.
# Variables: name (as in weft-run), pages (all that are installed, as in man/weft-run.1).
#
# The title becomes the NAME section. A link names the man page that it leads to, or else the file.
# A table becomes a definition list with an entry for each row, which fits any terminal.

function reference(text, file,    man, words) {
	if (file !~ /:/)
		sub(/#.*/, "", file)
	if (file == "")
		return text
	man = file
	sub(/\.md$/, "", man)
	if (!index(pages, "/" man "."))
		man = "weft-" man
	if (!index(pages, "/" man "."))
		return text " (" (file ~ /:/ ? "" : "docs/") file ")"
	file = "**" man "**(" substr(pages, index(pages, "/" man ".") + length(man) + 2, 1) ")"
	words = tolower(text)
	gsub(/ /, "-", words)
	return words == man || "weft-" words == man ? file : text " (" file ")"
}

function with_references(text,    done, span, middle) {
	while (match(text, /`[^`]+`|\[[^]`]*(`[^`]+`)?[^]`]*\]\([^)]+\)/)) {
		done = done substr(text, 1, RSTART - 1)
		span = substr(text, RSTART, RLENGTH)
		text = substr(text, RSTART + RLENGTH)
		middle = index(span, "](")
		done = done (span ~ /^`/ ? span : \
			reference(substr(span, 2, middle - 2), substr(span, middle + 2, length(span) - middle - 2)))
	}
	return done text
}

function split_row(cells,    count, i) {
	gsub(/\\\|/, "\001")
	count = split($0, cells, / *\| */) - 1
	for (i = 2; i <= count; i++)
		gsub(/\001/, "|", cells[i])
	return count
}

# A paragraph is gathered first, since a link may run over the end of a line.
function flush() {
	printf "%s", with_references(paragraph)
	paragraph = ""
}

NR == 1 {
	sub(/^# ([^ ]*: )?/, "")
	print "## NAME\n\n" name " - " $0
	next
}

NF && !has_body++ && !/^## / { paragraph = paragraph "## DESCRIPTION\n\n" }
/^```/ { flush(); in_code = !in_code }
in_code { print; next }
/^## / { $0 = toupper($0) }

/^\|/ {
	if (++rows == 1)
		split_row(headings)
	if (rows <= 2)
		next
	count = split_row(cells)
	paragraph = paragraph cells[2]
	separator = "\n: "
	for (i = 3; i <= count; i++) {
		if (cells[i] == "")
			continue
		paragraph = paragraph separator (count > 3 ? headings[i] ": " : "") cells[i]
		separator = "  \n    "
	}
	paragraph = paragraph "\n\n"
	flush()
	next
}

{ rows = 0; paragraph = paragraph $0 "\n" }
!NF { flush() }
END { flush() }
