#include "pickle/python2.h"

/* A list of names has a space between them. The first row that fits a global decides. */
typedef struct renaming {
    const char *modules;
    const char *names; /* NULL for all that those modules hold */
    const char *new_module;
    const char *new_name; /* NULL if it stays */
} renaming;

static const renaming renamings[] = {
    /* Names that have changed */
    {"__builtin__", "basestring unicode", "builtins", "str"},
    {"__builtin__", "long", "builtins", "int"},
    {"__builtin__", "unichr", "builtins", "chr"},
    {"__builtin__", "xrange", "builtins", "range"},
    {"exceptions", "StandardError", "builtins", "Exception"},
    {"itertools", "ifilter", "builtins", "filter"},
    {"itertools", "ifilterfalse", "itertools", "filterfalse"},
    {"itertools", "imap", "builtins", "map"},
    {"itertools", "izip", "builtins", "zip"},
    {"itertools", "izip_longest", "itertools", "zip_longest"},
    {"socket", "_socketobject", "socket", "SocketType"},
    {"UserDict", "IterableUserDict", "collections", "UserDict"},

    /* Names that have left their module */
    {"__builtin__", "intern", "sys", NULL},
    {"__builtin__", "reduce", "functools", NULL},
    {"_multiprocessing", "Connection", "multiprocessing.connection", NULL},
    {"_socket", "fromfd", "socket", NULL},
    {"exceptions",
     "ArithmeticError AssertionError AttributeError BaseException BufferError BytesWarning "
     "DeprecationWarning EOFError EnvironmentError Exception FloatingPointError FutureWarning "
     "GeneratorExit IOError ImportError ImportWarning IndentationError IndexError KeyError "
     "KeyboardInterrupt LookupError MemoryError NameError NotImplementedError OSError "
     "OverflowError PendingDeprecationWarning ReferenceError RuntimeError RuntimeWarning "
     "StopIteration SyntaxError SyntaxWarning SystemError SystemExit TabError TypeError "
     "UnboundLocalError UnicodeDecodeError UnicodeEncodeError UnicodeError UnicodeTranslateError "
     "UnicodeWarning UserWarning ValueError Warning ZeroDivisionError",
     "builtins", NULL},
    {"multiprocessing", "AuthenticationError BufferTooShort ProcessError TimeoutError",
     "multiprocessing.context", NULL},
    {"multiprocessing.forking", "Popen", "multiprocessing.popen_fork", NULL},
    {"multiprocessing.process", "Process", "multiprocessing.context", NULL},
    {"urllib", "ContentTooShortError", "urllib.error", NULL},
    {"urllib", "getproxies pathname2url url2pathname urlcleanup urlopen urlretrieve",
     "urllib.request", NULL},
    {"urllib", "quote quote_plus unquote unquote_plus urlencode", "urllib.parse", NULL},
    {"urllib2", "HTTPError URLError", "urllib.error", NULL},

    /* Whole modules */
    {"__builtin__", NULL, "builtins", NULL},
    {"_abcoll", NULL, "collections.abc", NULL},
    {"_elementtree", NULL, "xml.etree.ElementTree", NULL},
    {"_winreg", NULL, "winreg", NULL},
    {"anydbm whichdb", NULL, "dbm", NULL},
    {"BaseHTTPServer CGIHTTPServer SimpleHTTPServer", NULL, "http.server", NULL},
    {"commands", NULL, "subprocess", NULL},
    {"ConfigParser", NULL, "configparser", NULL},
    {"Cookie", NULL, "http.cookies", NULL},
    {"cookielib", NULL, "http.cookiejar", NULL},
    {"copy_reg", NULL, "copyreg", NULL},
    {"cPickle", NULL, "pickle", NULL},
    {"cStringIO StringIO", NULL, "io", NULL},
    {"dbhash", NULL, "dbm.bsd", NULL},
    {"dbm", NULL, "dbm.ndbm", NULL},
    {"Dialog", NULL, "tkinter.dialog", NULL},
    {"DocXMLRPCServer SimpleXMLRPCServer", NULL, "xmlrpc.server", NULL},
    {"dumbdbm", NULL, "dbm.dumb", NULL},
    {"dummy_thread", NULL, "_dummy_thread", NULL},
    {"FileDialog tkFileDialog", NULL, "tkinter.filedialog", NULL},
    {"gdbm", NULL, "dbm.gnu", NULL},
    {"htmlentitydefs", NULL, "html.entities", NULL},
    {"HTMLParser", NULL, "html.parser", NULL},
    {"httplib", NULL, "http.client", NULL},
    {"markupbase", NULL, "_markupbase", NULL},
    {"Queue", NULL, "queue", NULL},
    {"repr", NULL, "reprlib", NULL},
    {"robotparser", NULL, "urllib.robotparser", NULL},
    {"ScrolledText", NULL, "tkinter.scrolledtext", NULL},
    {"SimpleDialog tkSimpleDialog", NULL, "tkinter.simpledialog", NULL},
    {"SocketServer", NULL, "socketserver", NULL},
    {"test.test_support", NULL, "test.support", NULL},
    {"thread", NULL, "_thread", NULL},
    {"Tix", NULL, "tkinter.tix", NULL},
    {"tkColorChooser", NULL, "tkinter.colorchooser", NULL},
    {"tkCommonDialog", NULL, "tkinter.commondialog", NULL},
    {"Tkconstants", NULL, "tkinter.constants", NULL},
    {"Tkdnd", NULL, "tkinter.dnd", NULL},
    {"tkFont", NULL, "tkinter.font", NULL},
    {"Tkinter", NULL, "tkinter", NULL},
    {"tkMessageBox", NULL, "tkinter.messagebox", NULL},
    {"ttk", NULL, "tkinter.ttk", NULL},
    {"urllib2", NULL, "urllib.request", NULL},
    {"urlparse", NULL, "urllib.parse", NULL},
    {"UserDict UserList UserString", NULL, "collections", NULL},
    {"xmlrpclib", NULL, "xmlrpc.client", NULL},
};

void tw_rename_from_python2(tw_span *module, tw_span *name)
{
    if (tw_span_is(*module, "torch")) /* which the storage of every pickled tensor names */
        return;
    for (const renaming *r = renamings; r < renamings + TW_COUNT(renamings); r++) {
        if (tw_span_among(*module, r->modules) && (!r->names || tw_span_among(*name, r->names))) {
            *module = tw_span_of(r->new_module);
            *name = r->new_name ? tw_span_of(r->new_name) : *name;
            return;
        }
    }
}
