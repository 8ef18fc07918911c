// ESLint's recommended rules, for the scripts of the server's pages.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [{ ...js.configs.recommended, languageOptions: { globals: globals.browser } }];
