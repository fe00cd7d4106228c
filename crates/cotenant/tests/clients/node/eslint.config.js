const js = require('@eslint/js');

module.exports = [
  js.configs.recommended,
  {
    languageOptions: {
      sourceType: 'commonjs',
      globals: { console: 'readonly', performance: 'readonly', process: 'readonly' },
    },
  },
];
