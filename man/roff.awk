# Turn a page of docs/ into a man page. POSIX awk.
#
# Variables: page (as in weft-run.1), pages (all that are installed), version.
# It knows headings, paragraphs, flat lists, fenced code, tables, `code`, **bold**, *italics* and
# links. A title "NAME: SUMMARY" gives the summary of the NAME section. A table becomes a list with
# an entry for each row, which fits any terminal.

BEGIN {
	for (i = split(pages, list, " "); i; i--) {
		sub(/.*\//, "", list[i])
		section_of[substr(list[i], 1, length(list[i]) - 2)] = substr(list[i], length(list[i]))
	}
	name = substr(page, 1, length(page) - 2)
	escapes["\\"] = "\\e"
	escapes["-"] = "\\-"
	escapes["'"] = "\\(aq"
	escapes["`"] = "\\(ga"
	escapes["\""] = "\\(dq"
	escapes["^"] = "\\(ha"
	escapes["~"] = "\\(ti"
}

function escape(text,    out, i, c) {
	for (i = 1; i <= length(text); i++) {
		c = substr(text, i, 1)
		out = out (c in escapes ? escapes[c] : c)
	}
	return out
}

# A link names the man page that it leads to, or else the file.
function link(text, target,    file, man) {
	file = target
	sub(/#.*/, "", file)
	if (file == "")
		return inline(text)
	man = file
	sub(/\.md$/, "", man)
	if (!(man in section_of))
		man = "weft-" man
	if (!(man in section_of))
		return inline(text) " (" escape(file ~ /:/ ? target : "docs/" file) ")"
	target = "\\fB" escape(man) "\\fR(" section_of[man] ")"
	file = tolower(text)
	gsub(/ /, "-", file)
	return file == man || "weft-" file == man ? target : inline(text) " (" target ")"
}

function inline(text,    out, span, middle) {
	while (match(text, /`[^`]+`|\*\*[^*]+\*\*|\*[A-Za-z][A-Za-z ]*\*|\[[^]`]*(`[^`]+`)?[^]`]*\]\([^)]+\)/)) {
		out = out escape(substr(text, 1, RSTART - 1))
		span = substr(text, RSTART, RLENGTH)
		text = substr(text, RSTART + RLENGTH)
		middle = index(span, "](")
		if (span ~ /^`/)
			out = out "\\fB" escape(substr(span, 2, length(span) - 2)) "\\fR"
		else if (span ~ /^\*\*/)
			out = out "\\fB" inline(substr(span, 3, length(span) - 4)) "\\fR"
		else if (span ~ /^\*/)
			out = out "\\fI" escape(substr(span, 2, length(span) - 2)) "\\fR"
		else
			out = out link(substr(span, 2, middle - 2),
				       substr(span, middle + 2, length(span) - middle - 2))
	}
	return out escape(text)
}

function put(text) {
	print (text ~ /^\./ ? "\\&" : "") text
}

# A paragraph is gathered first, since a span may run over the end of a line.
function flush() {
	if (paragraph != "")
		put(inline(paragraph))
	paragraph = ""
}

function start(request) {
	flush()
	if (!in_section)
		print ".SH DESCRIPTION"
	in_section = 1
	print request
}

function split_row(line, cells,    count, i) {
	gsub(/\\\|/, "\001", line)
	count = split(line, cells, "|") - 2
	for (i = 1; i <= count; i++) {
		cells[i] = cells[i + 1]
		gsub(/^ +| +$/, "", cells[i])
		gsub(/\001/, "|", cells[i])
	}
	return count
}

function row(line,    cells, count, i, shown) {
	count = split_row(line, cells)
	start(".TP")
	put("\\&" inline(cells[1]))
	for (i = 2; i <= count; i++) {
		if (cells[i] == "")
			continue
		if (shown++)
			print ".br"
		put((count > 2 ? inline(columns[i]) ": " : "") inline(cells[i]))
	}
}

/^```/ {
	if (in_code)
		print ".EE\n.RE"
	else
		start(".PP\n.RS 4\n.EX")
	in_code = !in_code
	next
}

in_code {
	gsub(/\t/, "        ")
	put(escape($0))
	next
}

NR == 1 {
	sub(/^# ([^ ]*: )?/, "")
	print ".TH " escape(toupper(name)) " " section_of[name] " \"\" \"Weft " version "\" \"Weft Manual\""
	print ".nr HY 0\n.nh\n.ad l\n.SH NAME\n" escape(name) " \\- " inline($0)
	next
}

!/^\|/ { table_rows = 0 }

/^$/ { flush(); next }

/^##+ / {
	flush()
	in_section = 1
	heading = substr($0, length($1) + 2)
	print ($1 == "##" ? ".SH " inline(toupper(heading)) : ".SS " inline(heading))
	next
}

/^\|/ {
	if (++table_rows == 1)
		split_row($0, columns)
	else if (table_rows > 2)
		row($0)
	next
}

/^(-|[0-9]+\.) / {
	start($1 == "-" ? ".IP \\(bu 3" : ".IP " $1 " 3")
	paragraph = substr($0, length($1) + 2)
	next
}

{
	sub(/^ +/, "")
	if (paragraph == "")
		start(".PP")
	paragraph = paragraph (paragraph == "" ? "" : " ") $0
}

END { flush() }
