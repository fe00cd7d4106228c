const js = require('@eslint/js');

module.exports = [
  js.configs.recommended,
  {
    rules: {
      // The type checker knows the browser's globals.
      'no-undef': 'off',
      'no-restricted-properties': [
        'error',
        ...['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map((property) => ({ property })),
      ],
    },
  },
];
