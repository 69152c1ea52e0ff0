/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-info: show what Weft offers and why not, and check this host. */
#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/tools/info/info.h"
#include "src/tools/tool.h"

#define SEPARATORS "|, \t"

static const char usage[] =
	"Usage: weft-info [FILTER...] [-v] [--json]\n"
	"       weft-info -l | -e | --doctor [--json]\n"
	"Show what Weft offers. When nothing matches, say why.\n"
	"\n"
	"  -p, --provider NAME       offers of this provider\n"
	"  -t, --ep_type TYPE        of this endpoint type, such as FI_EP_RDM\n"
	"  -c, --caps LIST           with all these capabilities, such as FI_TAGGED,FI_RMA\n"
	"  -m, --mode LIST           that need no modes but these (default: any)\n"
	"  -a, --addr_format FORMAT  with this address format, such as FI_SOCKADDR_IN6\n"
	"  -d, --domain NAME         with this domain\n"
	"  -f, --fabric NAME         with this fabric\n"
	"  -n, --node NAME           that reach this host\n"
	"  -s, --src_addr NAME       that can listen on this address\n"
	"  -P, --port PORT           for this port or service\n"
	"      --api MAJOR.MINOR     for this version of the API (default: 1.17)\n"
	"\n"
	"  -v, --verbose             print every attribute\n"
	"  -i, --info TEXT           the same, for the answers that contain TEXT\n"
	"  -l, --list                list the providers\n"
	"  -e, --env                 list the settings\n"
	"  -g, --getenv TEXT         the same, for the names that contain TEXT\n"
	"      --doctor              check what slows or breaks jobs on this host\n"
	"      --json                print JSON\n"
	"  -h, --help                show this text\n"
	"      --version             show the version\n"
	"\n"
	"Status: 0 fine, 1 no match or an error found, 2 a wrong option, 3 only warnings found.\n";

static const struct option known[] = { { "provider", required_argument, NULL, 'p' },
				       { "ep_type", required_argument, NULL, 't' },
				       { "caps", required_argument, NULL, 'c' },
				       { "mode", required_argument, NULL, 'm' },
				       { "addr_format", required_argument, NULL, 'a' },
				       { "domain", required_argument, NULL, 'd' },
				       { "fabric", required_argument, NULL, 'f' },
				       { "node", required_argument, NULL, 'n' },
				       { "src_addr", required_argument, NULL, 's' },
				       { "port", required_argument, NULL, 'P' },
				       { "api", required_argument, NULL, 'A' },
				       { "verbose", no_argument, NULL, 'v' },
				       { "info", required_argument, NULL, 'i' },
				       { "list", no_argument, NULL, 'l' },
				       { "env", no_argument, NULL, 'e' },
				       { "getenv", required_argument, NULL, 'g' },
				       { "doctor", no_argument, NULL, 'D' },
				       { "json", no_argument, NULL, 'J' },
				       { "help", no_argument, NULL, 'h' },
				       { "version", no_argument, NULL, 'V' },
				       { 0 } };

/* Exit with @status, unless the output was lost. */
static _Noreturn void finish(enum status status)
{
	if (fflush(stdout) || ferror(stdout))
		err(STATUS_USAGE, "cannot write the output");
	exit(status);
}

static bool spells(const char *word, const char *name)
{
	static const char *const prefixes[] = { "", "FI_", "FI_EP_" };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])) &&
		    !strcasecmp(word, name + strlen(prefixes[i])))
			return true;
	return false;
}

/* Return the value that @word names, or for flags the number of its bit. */
static unsigned int read_constant(const char *option, int type, const char *word)
{
	char buf[1024];
	struct weft_text names = weft_text_start(buf, sizeof(buf));

	for (unsigned int value = 0; value < 64; value++) {
		const char *name = weft_name_of(type, value);

		if (name && spells(word, name))
			return value;
		if (name)
			weft_text_item(&names, 0, name);
	}
	die("%s: \"%.200s\" is not one of %s", option, word, buf);
}

static uint64_t read_flags(const char *option, int type, char *list)
{
	uint64_t flags = 0;

	for (const char *word; (word = strsep(&list, SEPARATORS));)
		if (*word) /* The headers have this second name for FI_ATOMIC. */
			flags |= UINT64_C(1) << read_constant(
					 option, type,
					 type == FI_TYPE_CAPS && spells(word, "FI_ATOMICS") ?
						 "FI_ATOMIC" :
						 word);
	return flags;
}

static uint32_t read_api(const char *text)
{
	char *end;
	unsigned long major = strtoul(text, &end, 10), minor = UINT32_MAX;

	if (*end == '.' && isdigit((unsigned char)end[1]))
		minor = strtoul(end + 1, &end, 10);
	if (*end || !major || major > UINT16_MAX || minor > UINT16_MAX ||
	    FI_VERSION(major, minor) > WEFT_API_VERSION)
		die("--api: \"%.200s\" is not a version from 1.0 to %s", text,
		    weft_name(FI_TYPE_VERSION, WEFT_API_VERSION));
	return (uint32_t)FI_VERSION(major, minor);
}

static void read_hint(struct fi_info *hints, int option, char *value)
{
	if (option == 'p')
		hints->fabric_attr->prov_name = value;
	else if (option == 'f')
		hints->fabric_attr->name = value;
	else if (option == 'd')
		hints->domain_attr->name = value;
	else if (option == 't')
		hints->ep_attr->type = read_constant("--ep_type", FI_TYPE_EP_TYPE, value);
	else if (option == 'a')
		hints->addr_format = read_constant("--addr_format", FI_TYPE_ADDR_FORMAT, value);
	else if (option == 'c')
		hints->caps |= read_flags("--caps", FI_TYPE_CAPS, value);
	else
		hints->mode = (hints->mode == UINT64_MAX ? 0 : hints->mode) |
			      read_flags("--mode", FI_TYPE_MODE, value);
}

static void set_node(struct options *options, const char *node, uint64_t flags)
{
	if (options->node && options->flags != flags)
		die("--node and --src_addr cannot go together: fi_getinfo takes one node");
	options->node = node;
	options->flags = flags;
}

static void set_task(struct options *options, enum task task)
{
	if (options->task && options->task != task)
		die("--list, --env and --doctor cannot go together");
	options->task = task;
}

static void read_option(struct options *options, int option, char *value)
{
	switch (option) {
	case 'n':
	case 's':
		set_node(options, value, option == 's' ? FI_SOURCE : 0);
		break;
	case 'P':
		options->service = value;
		break;
	case 'A':
		options->api = read_api(value);
		break;
	case 'i':
	case 'v':
		options->containing = option == 'i' ? value : options->containing;
		options->verbose = true;
		break;
	case 'g':
	case 'e':
		options->containing = option == 'g' ? value : options->containing;
		set_task(options, TASK_SETTINGS);
		break;
	case 'l':
	case 'D':
		set_task(options, option == 'l' ? TASK_PROVIDERS : TASK_DOCTOR);
		break;
	case 'J':
		options->json = true;
		break;
	case 'h':
	case 'V':
		fputs(option == 'h' ? usage : "weft-info " PACKAGE_VERSION "\n", stdout);
		finish(STATUS_OK);
	case '?':
		die("see weft-info --help");
	default:
		if (!options->hints)
			options->hints = open_hints();
		read_hint(options->hints, option, value);
	}
}

int main(int argc, char **argv)
{
	static struct options options = { .containing = "", .api = TOOL_API_VERSION };

	failure_status = STATUS_USAGE;
	for (int option;
	     (option = getopt_long(argc, argv, "p:t:c:m:a:d:f:n:s:P:vi:leg:h", known, NULL)) != -1;)
		read_option(&options, option, optarg);
	if (optind < argc)
		die("\"%.200s\" is not an option; see weft-info --help", argv[optind]);
	if (options.task == TASK_DOCTOR && (options.hints || options.node || options.service))
		die("--doctor takes no filter: it goes by the settings, such as FI_PROVIDER");
	if (options.task == TASK_DOCTOR)
		finish(run_doctor(&options));
	finish(options.task == TASK_SETTINGS ? show_settings(&options) : show_answers(&options));
}
