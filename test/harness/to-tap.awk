# Join the reports of bats, cmocka and weft-check into one TAP stream, with one plan.
# Variables: status (the test's exit status), limit (its time limit, in seconds).
# It exits with 1 unless every planned case has passed or was skipped, and there was at least one.

function result(ok, text) {
	print (ok ? "ok " : "not ok ") ++results " - " text
	failures += !ok
}

/^1\.\.0 # SKIP / && NR == 1 { skipped = $0; next }
/^1\.\.[0-9]+$/ { planned += substr($0, 4); next }
/^weft-check: [0-9]+ passed, / { planned += $2 + $4 + $6; next }
/^# (not )?ok - / { next } # cmocka's verdict on a group

# cmocka 1.1 gives no reason for a skip, and calls it "not ok".
/^(not )?ok [0-9]+ # SKIP / { result(1, $NF " # SKIP it does not apply to this build, host or user"); next }

/^(not )?ok [0-9]+ / {
	ok = $1 == "ok"
	sub(/^(not )?ok [0-9]+ (- )?/, "")
	result(ok, $0)
	next
}

/^(PASS|FAIL) / { result($1 == "PASS", substr($0, 6)); next }
/^SKIP / { sub(/: /, " # SKIP "); result(1, substr($0, 6)); next }

# The driver shows comments, and only logs other lines. So a failure shows all that was said.
{
	sub(/^# ?/, "")
	print (status ? "# " : "  ") $0
}

END {
	if (status == 124)
		trouble = "it timed out after " limit " s"
	else if (status && !failures)
		trouble = "it ended with status " status
	else if (planned != results)
		trouble = "it planned " planned + 0 " cases, and reported " results + 0
	else if (!results && !skipped)
		trouble = "it ran no case"
	print trouble ? "Bail out! " trouble : results ? "1.." results : skipped
	exit trouble || failures
}
